complete --keep-order --exclusive --command tuslock --arguments "(TUSLOCK_COMPLETE=fish tuslock -- (commandline --current-process --tokenize --cut-at-cursor) (commandline --current-token))"
