"""From results and a policy to a verdict. Nothing here reads, writes or calls anything."""
