"""What is known of tensors before they are computed: element types, shapes and axis orders."""
