"""Users' files: images, video, boxes and masks."""
