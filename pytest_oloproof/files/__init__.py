"""Reading and editing the files that people write, with errors that name the line."""
