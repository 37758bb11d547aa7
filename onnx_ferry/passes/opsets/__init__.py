"""Moving a model to another version of the standard operators, with the same meaning."""
