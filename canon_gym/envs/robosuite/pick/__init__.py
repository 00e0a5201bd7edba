"""The scene of ARRO's experiments: a widely placed cube, under two arms, or beside its twin."""
