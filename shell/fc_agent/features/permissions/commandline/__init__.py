"""Works out what a command line would run, read and write, without running it."""
