package main

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/joblock/joblock/integration_test/servers"
)

// compare runs each lock in turn, round after round, so that a change in the
// machine's load strikes all alike.
func compare(section string, stores []store, workloads []workload) {
	heading := sync.OnceFunc(func() {
		fmt.Printf("\n## %s\n\n| Store | Workload | Lock | Median | Range | p99 wait | Fairness | joblock's ratio |\n| --- | --- | --- | ---: | ---: | ---: | ---: | ---: |\n", section)
	})
	for _, s := range stores {
		for _, w := range workloads {
			if wanted(section + "/" + s.name + "/" + w.name) {
				heading()
				compareOn(s, w)
			}
		}
	}
}

func compareOn(s store, w workload) {
	var clients servers.Scope
	defer clients.Close()
	locks := append([]lock{joblock}, s.peers...)
	if *profile != "" {
		locks = locks[:1]
	}
	runs, samples := make([]func(time.Duration) sample, len(locks)), make([][]sample, len(locks))
	for i, l := range locks {
		runs[i] = w.prepare(&clients, l, s.spec.Fresh())
		runs[i](*runFor / 2) // fills the pools, and warms ZooKeeper's JVM
	}
	for round := range *rounds {
		for turn := range locks {
			i := (round + turn) % len(locks)
			runtime.GC()
			samples[i] = append(samples[i], runs[i](*runFor))
		}
	}

	own := quantile(column(samples[0], func(s sample) float64 { return s.rate }), 0.5)
	for i, l := range locks {
		rates := column(samples[i], func(s sample) float64 { return s.rate })
		median, ratio, fairness := quantile(rates, 0.5), "", ""
		if i > 0 {
			ratio = fmt.Sprintf("%.2f×", own/median)
		}
		if w.keys == 1 {
			fairness = fmt.Sprintf("%.2f", quantile(column(samples[i], func(s sample) float64 { return s.fairness }), 0.5))
		}
		shown, low, high := perSecond(median), count(slices.Min(rates)), count(slices.Max(rates))
		if w.handOff {
			shown, low, high = millis(period(median)), millis(period(slices.Max(rates))), millis(period(slices.Min(rates)))
		}
		p99 := quantile(column(samples[i], func(s sample) time.Duration { return s.p99 }), 0.5)
		fmt.Printf("| %s | %s | %s | %s | %s–%s | %s | %s | %s |\n", s.name, w.name, l.name, shown, low, high, millis(p99), fairness, ratio)
	}
}

func column[T any](samples []sample, of func(sample) T) (values []T) {
	for _, s := range samples {
		values = append(values, of(s))
	}
	return values
}

func period(rate float64) time.Duration { return time.Duration(float64(time.Second) / rate) }

func perSecond(rate float64) string { return count(rate) + "/s" }

// count has three significant digits, and commas.
func count(n float64) string {
	text := strconv.FormatFloat(threeDigits(n), 'f', 0, 64)
	for i := len(text) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

func millis(d time.Duration) string {
	return strconv.FormatFloat(threeDigits(d.Seconds()*1000), 'f', -1, 64) + " ms"
}

func threeDigits(n float64) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(n, 'g', 3, 64), 64) // it has just been formatted
	return rounded
}
