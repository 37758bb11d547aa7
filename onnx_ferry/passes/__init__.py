"""The passes that know our operators. They serve every source and every target."""
