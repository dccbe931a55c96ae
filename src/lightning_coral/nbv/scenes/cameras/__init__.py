"""Depth cameras: their images, intrinsics and poses, and the signs that these follow another convention."""
