package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"
)

const (
	replicas   = 3
	ticksShown = 3
	// settling is the time given to the replicas between their last report of
	// being ready and the first tick that counts.
	settling = 200 * time.Millisecond
)

// A failover is the demo in which a replica, a real process, is killed in the
// middle of the first tick.
type failover struct {
	first  time.Time
	period time.Duration
	spans  []span
}

func (f *failover) run(ctx context.Context, s *environment) error {
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()

	reports, exits := make(chan report), make(chan int, replicas)
	processes := make([]*replica, replicas)
	for row := range processes {
		process, err := startReplica(ctx, replicaOrders{URL: s.url, Key: s.prefix + "schedule", Row: row})
		if err != nil {
			return err
		}
		processes[row] = process
		running.Go(func() {
			for r := (report{}); process.output.Decode(&r) == nil; r = (report{}) {
				select {
				case reports <- r:
				case <-ctx.Done():
				}
			}
			_ = process.Wait() // it has said on standard error what was wrong
			exits <- row
		})
	}
	return f.watch(ctx, reports, exits, processes)
}

type replica struct {
	*exec.Cmd
	input  io.Writer
	output *json.Decoder
}

// startReplica starts a process that shuts down when ctx ends.
func startReplica(ctx context.Context, orders replicaOrders) (*replica, error) {
	self, selfErr := os.Executable()
	encoded, encodeErr := json.Marshal(orders)
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stderr = append(os.Environ(), replicaVariable+"="+string(encoded)), os.Stderr
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	if err := errors.Join(selfErr, encodeErr, inputErr, outputErr); err != nil {
		return nil, err
	}
	cmd.Cancel, cmd.WaitDelay = input.Close, 10*time.Second
	return &replica{cmd, input, json.NewDecoder(output)}, cmd.Start()
}

// watch records the runs until the last tick is done.
func (f *failover) watch(ctx context.Context, reports <-chan report, exits <-chan int, processes []*replica) error {
	var latest [replicas]int // each replica's latest span
	for ready, victim := 0, -1; ; {
		var r report
		select {
		case r = <-reports:
		case row := <-exits:
			if row != victim {
				return errors.Join(ctx.Err(), fmt.Errorf("replica %d has stopped", row+1))
			}
			continue
		case <-ctx.Done():
			return ctx.Err()
		}

		switch {
		case r.Period > 0:
			if ready++; ready == replicas {
				step := r.Period.Milliseconds()
				f.period, f.first = r.Period, time.UnixMilli((time.Now().Add(settling).UnixMilli()/step+1)*step)
			}
		case ready < replicas || r.Tick.Before(f.first):
			if !r.Done {
				fmt.Fprintln(processes[r.Row].input)
			}
		case r.Done:
			f.spans[latest[r.Row]].end = r.At
			if f.label(r.Tick) >= '0'+ticksShown {
				return nil
			}
		case victim < 0:
			victim = r.Row
			time.Sleep(time.Until(r.At.Add(jobTime / 2)))
			f.spans = append(f.spans, span{row: r.Row, label: f.label(r.Tick), start: r.At, end: time.Now(), killed: true})
			if err := processes[victim].Process.Kill(); err != nil {
				return err
			}
		default:
			latest[r.Row] = len(f.spans)
			f.spans = append(f.spans, span{row: r.Row, label: f.label(r.Tick), start: r.At})
			fmt.Fprintln(processes[r.Row].input)
		}
	}
}

func (f *failover) label(tick time.Time) rune { return '1' + rune(tick.Sub(f.first)/f.period) }

func (f *failover) show(out io.Writer) error {
	origin, length := extent(f.spans)
	drawTimeline(out, "replica", replicas, f.spans, origin, length)
	var err error
	for n := range ticksShown {
		due, finished := f.first.Add(time.Duration(n)*f.period), 0
		fmt.Fprintf(out, "   tick %d, due at %.0f s:", n+1, due.Sub(f.first).Seconds())
		for _, s := range f.spans {
			switch {
			case s.label != f.label(due):
			case s.killed:
				fmt.Fprintf(out, " replica %d killed mid-job;", s.row+1)
			case !s.end.IsZero():
				finished++
				fmt.Fprintf(out, " run by replica %d at %.1f s", s.row+1, s.start.Sub(f.first).Seconds())
			}
		}
		fmt.Fprintln(out)
		if finished != 1 {
			err = errors.Join(err, fmt.Errorf("tick %d was run to its end %d times", n+1, finished))
		}
	}
	if most := mostAtOnce(f.spans); most > 1 {
		err = errors.Join(err, fmt.Errorf("%d replicas ran the job at a time", most))
	}
	return err
}
