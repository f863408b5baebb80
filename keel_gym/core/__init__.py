"""The stepping core: the one episode loop behind every adapter."""
