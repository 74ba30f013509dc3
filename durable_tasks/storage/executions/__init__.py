"""An execution's own row: starting it, changing its status, and the limits that hold it back."""
