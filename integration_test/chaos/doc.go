// Package chaos shows that the promises hold while seeded faults strike worker
// processes and servers. The seed fixes each set-up's faults, their order,
// targets and lengths, but not how the processes interleave, so a failure may
// take several runs of its seed to come back.
//
// The short run is an ordinary test. The soak goes on until it has reached both
// totals, and then waits for the stores' slowest sweeps:
//
//	go test ./chaos -v -timeout 40m -run TestPromisesHoldUnderChaos -soak -faults 1000 -grants 1000000
//
// Add -seed to repeat a run, and a set-up's name to -run, as in
// TestPromisesHoldUnderChaos/sentinel, to spend it all on that one.
//
// TestTasksSurviveChaos kills and restarts asynq workers and their Redis. With
// -soak it strikes each set-up sixty times.
package chaos
