"""Models as files and protocol buffers."""
