"""What turns a program into code that runs."""
