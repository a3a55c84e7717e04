"""Vector machine code for this processor, through LLVM."""
