"""What all compiled code shares: the decorators, vector maths, raw memory and threads."""
