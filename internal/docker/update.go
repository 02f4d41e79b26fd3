package docker

import (
	"context"
	"errors"
	"fmt"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"

	"trimtab/model"
	"trimtab/model/failure"
)

// ErrRemoved is wrapped by a call about a container that no longer exists.
var ErrRemoved = errors.New("the container has been removed")

// Container describes one container, running or not.
func (e *Engine) Container(ctx context.Context, id string) (model.Container, error) {
	d, err := e.inspect(ctx, id)
	if err == nil && d.phase == failure.Removed {
		err = fmt.Errorf("inspect container %.12s: %w", id, ErrRemoved)
	}
	return d.Container, err
}

// UpdateMemory is `docker update --memory`. It keeps the swap allowance. It fails with ErrChanged, and changes
// nothing, unless Docker's present limits are as expected: an operator's update must not be overwritten.
func (e *Engine) UpdateMemory(ctx context.Context, id string, limit model.Bytes, expected func(model.Declared) bool) error {
	c, err := e.Container(ctx, id)
	if err != nil {
		return err
	}
	// Docker's swap limit includes memory, and -1 is unlimited.
	both := model.Bytes(-1)
	if swap, limited := c.Declared.Swap.Get(); limited {
		both = limit + swap
	}
	if !expected(c.Declared) {
		return fmt.Errorf("update the memory limit of %s: %w", c.Name, ErrChanged)
	}
	ctx, cancel := context.WithTimeout(ctx, e.intervals.call)
	defer cancel()
	_, err = e.api.Load().ContainerUpdate(ctx, id, container.UpdateConfig{Resources: container.Resources{Memory: int64(limit), MemorySwap: int64(both)}})
	if errdefs.IsNotFound(err) {
		err = ErrRemoved
	}
	if err != nil {
		return fmt.Errorf("docker update --memory %d %s: %w", limit, c.Name, err)
	}
	return nil
}
