package cgroupctl

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// NamespaceID is the device and inode of a namespace. The kernel reuses it once the namespace has gone.
type NamespaceID struct{ device, inode uint64 }

// IdentifyNamespace returns the id of the namespace at a path, which may be relative to dirFD.
// With an empty path, dirFD is the namespace itself.
func IdentifyNamespace(dirFD int, path string) (NamespaceID, error) {
	var st unix.Stat_t
	err := unix.Fstatat(dirFD, path, &st, unix.AT_EMPTY_PATH)
	return NamespaceID{st.Dev, st.Ino}, err
}

// inNamespace runs work on a thread that enter has moved to another namespace of the
// given kind. No other goroutine ever runs there.
func inNamespace(kind string, enter, work func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		stranded, err := enterAndReturn(kind, enter, work)
		if !stranded {
			runtime.UnlockOSThread() // otherwise the thread ends with this goroutine
		}
		done <- err
	}()
	return <-done
}

// enterAndReturn reports the thread as stranded if it could not go back to its own namespace.
func enterAndReturn(kind string, enter, work func() error) (stranded bool, err error) {
	home, err := unix.Open("/proc/thread-self/ns/"+kind, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false, fmt.Errorf("open this thread's %s namespace: %w", kind, err)
	}
	defer unix.Close(home)
	if err := enter(); err != nil {
		return false, fmt.Errorf("enter a %s namespace, which needs root with CAP_SYS_ADMIN: %w", kind, err)
	}
	err = work()
	return unix.Setns(home, 0) != nil, err
}
