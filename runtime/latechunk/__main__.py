from latechunk.commands import main

raise SystemExit(main())
