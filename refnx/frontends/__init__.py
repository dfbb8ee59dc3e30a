"""Front ends: each turns a file, a name or a signature into a Graph."""
