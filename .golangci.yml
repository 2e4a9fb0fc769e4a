version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
  settings:
    depguard:
      rules:
        below-fleet:
          files: ["**/internal/compute/**", "**/internal/model/**", "**/internal/data/**", "**/messages/*.go"]
          deny:
            - {pkg: github.com/stoker/stoker/internal/fleet, desc: imports go down the wings}
            - {pkg: github.com/stoker/stoker/client, desc: only the fleet knows NATS}
            - {pkg: github.com/stoker/stoker/jetstream, desc: only the fleet knows NATS}
            - {pkg: github.com/nats-io, desc: only the fleet knows NATS}
            - {pkg: github.com/alecthomas/kong, desc: only the fleet parses flags}
        # A graph's tests run it.
        below-compute:
          files: ["**/internal/model/**", "**/internal/data/**", "**/messages/*.go", "!**/graph/*_test.go"]
          deny:
            - {pkg: github.com/stoker/stoker/internal/compute, desc: imports go down the wings}
        below-model:
          files: ["**/internal/data/**", "**/messages/*.go"]
          deny:
            - {pkg: github.com/stoker/stoker/internal/model, desc: imports go down the wings}
        schedule:
          files: ["**/internal/compute/schedule/**"]
          deny:
            - {pkg: github.com/stoker/stoker/internal/model, desc: the scheduler knows no model}
            - {pkg: github.com/stoker/stoker/internal/compute/task, desc: the scheduler knows no model}
            - {pkg: github.com/stoker/stoker/internal/compute/engine, desc: the scheduler knows no model}
  exclusions:
    presets:
      - std-error-handling
    rules:
      # cgo writes 0 == 0 into its checks of pointers.
      - {path: engine/(shim|resident)\.go, linters: [gocritic], text: dupSubExpr}
formatters:
  enable:
    - gofmt
