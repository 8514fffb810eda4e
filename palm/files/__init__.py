"""Bytes on disk: turning them into text, and writing them whole or not at all."""
