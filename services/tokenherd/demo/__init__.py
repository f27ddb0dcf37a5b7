"""The main job, told as a story on a sandbox."""
