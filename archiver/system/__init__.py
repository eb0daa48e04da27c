"""What any program needs of its machine: files, locks, threads and the terminal."""
