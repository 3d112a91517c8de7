"""The commands, one file each, and all that is drawn on the terminal."""
