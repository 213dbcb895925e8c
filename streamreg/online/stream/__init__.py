"""The command `streamreg stream`; start at `loop`."""
