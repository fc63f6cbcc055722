"""What may be reused between runs: replies to model requests, and whole outputs on request."""
