"""Robot episodes. A stored sample is one episode, and each of its features has a value for every step."""
