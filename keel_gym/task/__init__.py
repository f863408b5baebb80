"""What a task's author writes and uses. Declaring a task loads no compiled code; building an env does."""
