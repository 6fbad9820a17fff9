"""The `rpi-opt` command. It parses, calls the library and prints."""
