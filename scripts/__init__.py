"""What the Makefile runs. Development only: none of this is in the installed package."""
