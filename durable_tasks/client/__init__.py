"""What a project calls from its views and scripts: tasks, handles and `emit`."""
