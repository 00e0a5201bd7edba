"""A compiled CPU renderer that follows fixed-function OpenGL: triangles and poses in; pixels out."""
