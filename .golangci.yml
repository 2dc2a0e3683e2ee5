version: "2"

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - rowserrcheck
    - testifylint
    - unconvert
    - unparam
    - usetesting
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    testifylint:
      disable: [require-error] # a test may go on after one failed expectation
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: context-keys-type
        - name: error-strings
        - name: indent-error-flow
        - name: receiver-naming
        - name: superfluous-else
        - name: unused-parameter
        - name: var-naming
    depguard:
      rules:
        core:
          list-mode: strict
          files: ["**/locker/*.go", "**/internal/batch/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/joblock/joblock/internal/timing
            - github.com/joblock/joblock/internal/lockopt
            - github.com/joblock/joblock/internal/jobrecord
        shared:
          list-mode: strict
          files: ["**/internal/timing/*.go", "**/internal/lockopt/*.go", "**/internal/jobrecord/*.go", "!$test"]
          allow: [$gostd]
        plain:
          list-mode: strict
          files: ["**/middleware/*.go", "**/locker/memlock/*.go", "**/internal/wakeup/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/joblock/joblock/locker$
        lockertest:
          list-mode: strict
          files: ["**/locker/lockertest/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/joblock/joblock/locker$
            - github.com/stretchr/testify
        otellock:
          list-mode: strict
          files: ["**/locker/otellock/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/joblock/joblock/locker$
            - go.opentelemetry.io/otel
        redislock:
          list-mode: strict
          files: ["**/redislock/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/joblock/joblock/locker$
            - github.com/joblock/joblock/internal/batch
            - github.com/joblock/joblock/internal/timing
            - github.com/redis/go-redis/v9
        gormlock:
          list-mode: strict
          files: ["**/gormlock/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/joblock/joblock/locker$
            - github.com/joblock/joblock/internal/batch
            - github.com/joblock/joblock/internal/timing
            - github.com/joblock/joblock/internal/wakeup
            - github.com/go-sql-driver/mysql
            - gorm.io/gorm
        zklock:
          list-mode: strict
          files: ["**/zklock/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/joblock/joblock/locker$
            - github.com/joblock/joblock/internal/batch
            - github.com/joblock/joblock/internal/timing
            - github.com/joblock/joblock/internal/wakeup
            - github.com/go-zookeeper/zk
            - golang.org/x/sync
        schedule:
          list-mode: strict
          files: ["**/schedule/*.go", "**/internal/ticks/*.go", "**/internal/timetable/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/joblock/joblock/locker$
            - github.com/joblock/joblock/internal/timing
            - github.com/joblock/joblock/internal/jobrecord
            - github.com/joblock/joblock/internal/lockopt
            - github.com/joblock/joblock/internal/ticks
            - github.com/joblock/joblock/internal/timetable
            - github.com/robfig/cron/v3
        asynqlock:
          list-mode: strict
          files: ["**/middleware/asynqlock/**.go", "!$test"]
          allow:
            - $gostd
            - github.com/joblock/joblock/internal/lockopt
            - github.com/joblock/joblock/internal/jobrecord
            - github.com/joblock/joblock/internal/ticks
            - github.com/joblock/joblock/internal/timing
            - github.com/joblock/joblock/middleware/asynqlock/internal
            - google.golang.org/protobuf/encoding/protowire
            - github.com/joblock/joblock/locker$
            - github.com/joblock/joblock/middleware$
            - github.com/joblock/joblock/schedule
            - github.com/hibiken/asynq
            - github.com/redis/go-redis/v9

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
