package gpuworker

import (
	"math"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/stoker/stoker/internal/compute/engine"
	"github.com/stoker/stoker/internal/compute/generate"
	"github.com/stoker/stoker/internal/fleet/service"
)

func watchGPU(monitor *service.Monitor, labels prometheus.Labels, device engine.Device) {
	if device.UUID == "" {
		return
	}
	monitor.Gauge("gpu_utilization_ratio", "Share of the driver's last sample in which the GPU ran a kernel.", labels, func() float64 {
		if share, ok := device.Utilization(); ok {
			return share
		}
		return math.NaN()
	})
	monitor.Gauge("gpu_memory_used_bytes", "GPU memory in use, by any process.", labels, func() float64 {
		if used, _, ok := device.Memory(); ok {
			return float64(used)
		}
		return math.NaN()
	})
}

func watchCache(monitor *service.Monitor, labels prometheus.Labels, g *generate.Generator) {
	if g == nil {
		return
	}
	monitor.Gauge("cache_bytes", "The size of the generator's cache.", labels, func() float64 { return float64(g.Stats().Bytes) })
	monitor.Gauge("cache_used_ratio", "Share of the cache that rows hold.", labels, func() float64 { return g.Stats().Used })
	monitor.Gauge("rows_running", "Rows that are being generated.", labels, func() float64 { return float64(g.Stats().Running) })
	monitor.Counter("prompt_tokens_total", "Prompt tokens of the rows that have started.", labels, func() float64 { return float64(g.Stats().PromptTokens) })
	monitor.Counter("prompt_tokens_reused_total", "Prompt tokens that were found in the cache.", labels, func() float64 { return float64(g.Stats().Reused) })
	monitor.Counter("preemptions_total", "Times that a row gave its blocks back, to be computed again.", labels, func() float64 { return float64(g.Stats().Preemptions) })
}
