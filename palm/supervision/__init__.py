"""Where labels come from when no file gives them: teachers, and their soft labels."""
