"""Reading and editing files of cases, recorded outputs and labels."""
