"""What people have decided or are being asked: policies in force, grants and questions."""
