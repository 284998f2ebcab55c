"""What every layer uses: arrays, random draws, errors, files, processes and the conf/ folder."""
