"""What every protocol over HTTP shares: the server, the gate, access, bodies and errors."""
