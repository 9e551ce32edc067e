from envbuild.cli.main import main

raise SystemExit(main())
