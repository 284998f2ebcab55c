from daliload.cli import main

raise SystemExit(main())
