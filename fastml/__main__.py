from fastml._cli.main import main

raise SystemExit(main())
