"""Messages: storing them, their replies, and handing them on when their execution has ended."""
