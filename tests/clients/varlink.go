// Drives kperfd through varlink.org's own Go package, and prints what it found as JSON.
//
// Usage: varlink SOCKET PID ADDRESS. It says "ready" once both sessions run, and ends when the
// target has exited.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strconv"

	"github.com/varlink/go/varlink"
	"github.com/varlink/go/varlink/idl"
)

type object = map[string]interface{}

var ctx = context.Background()

func must(err error) {
	if err != nil {
		log.Fatalf("%#v", err)
	}
}

func open(c *varlink.Connection, request object) object {
	var reply struct{ Session struct{ Id string } }
	must(c.Call(ctx, "io.kperf.Open", request, &reply))
	return object{"session": reply.Session.Id}
}

func methods(c *varlink.Connection) (names []string) {
	var interfaces []string
	must(c.GetInfo(ctx, nil, nil, nil, nil, &interfaces))
	for _, name := range interfaces {
		text, err := c.GetInterfaceDescription(ctx, name)
		must(err)
		parsed, err := idl.New(text)
		must(err)
		for _, method := range parsed.Methods {
			names = append(names, parsed.Name+"."+method.Name)
		}
	}
	return names
}

// Counts the samples of a stream by the name of their leaf.
func leaves(c *varlink.Connection, session object) map[string]int {
	found := map[string]int{}
	texts, frames, stacks := []string{""}, []int{0}, []int{0}
	receive, err := c.Send(ctx, "io.kperf.ReadSamples", session, varlink.More)
	must(err)
	for flags := uint64(varlink.Continues); flags&varlink.Continues != 0; {
		var batch struct {
			Strings struct{ Text []string }
			Frames  struct{ Name []int }
			Stacks  struct{ Frame []int }
			Samples struct{ Stack []int }
		}
		flags, err = receive(ctx, &batch)
		must(err)
		texts = append(texts, batch.Strings.Text...)
		frames = append(frames, batch.Frames.Name...)
		stacks = append(stacks, batch.Stacks.Frame...)
		for _, stack := range batch.Samples.Stack {
			found[texts[frames[stacks[stack]]]]++
		}
	}
	return found
}

func main() {
	c, err := varlink.NewConnection(ctx, "unix:"+os.Args[1])
	must(err)
	pid, err := strconv.Atoi(os.Args[2])
	must(err)

	request := object{"events": []string{"mem:" + os.Args[3] + "/8:w"}, "pids": []int{pid}, "start": true}
	counting := open(c, request)
	request["kind"], request["period"] = "sampling", 1
	sampling := open(c, request)
	fmt.Println("ready")

	found := leaves(c, sampling)
	var reply struct{ Counts []object }
	must(c.Call(ctx, "io.kperf.ReadCounts", counting, &reply))
	refusal := c.Call(ctx, "io.kperf.Stop", object{"session": "absent"}, nil)
	must(json.NewEncoder(os.Stdout).Encode(object{
		"methods": methods(c), "leaves": found, "counts": reply.Counts, "refusal": refusal.Error(),
	}))
}
