"""What the frames of each kind of animation show."""
