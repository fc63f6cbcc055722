"""What the model APIs send and answer: requests, replies, usage, prices and errors."""
