package api

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
)

const (
	maxNamesShown = 10
	// shortIDLength is how much of a container's id `docker ps` shows.
	shortIDLength = 12
)

// Target is the service or container that a name typed by a user refers to.
type Target struct {
	// Name is the service's full name, or the container's if one was named.
	Name       string
	Service    string
	Containers []Container
}

// Find resolves a service's full name, a container's name, a service's short
// name or a container's id, in that order. Letter case counts only where it tells two apart.
func (s Status) Find(name string) (Target, error) {
	exact := func(a, b string) bool { return a == b }
	for _, equal := range []func(a, b string) bool{exact, strings.EqualFold} {
		for _, by := range []struct {
			key       func(Container) string
			container bool
		}{
			{key: func(c Container) string { return c.Service }},
			{key: func(c Container) string { return c.Name }, container: true},
			{key: func(c Container) string { return c.ShortName }},
			{key: func(c Container) string { return c.ID[:min(len(c.ID), max(len(name), shortIDLength))] }, container: true},
		} {
			found := slices.DeleteFunc(slices.Clone(s.Containers), func(c Container) bool { return name == "" || !equal(by.key(c), name) })
			// A service that is left only on a gone node makes no name ambiguous.
			if live := slices.DeleteFunc(slices.Clone(found), func(c Container) bool { return c.State == StateUnknown }); len(servicesOf(found)) > 1 && len(live) > 0 {
				found = live
			}
			switch services := servicesOf(found); {
			case len(services) > 1:
				return Target{}, &Error{http.StatusConflict, fmt.Sprintf("%.100q fits several services; name one of %s", name, Abridge(services))}
			case len(services) == 1 && by.container:
				return Target{found[0].Name, services[0], found}, nil
			case len(services) == 1:
				return Target{services[0], services[0], found}, nil
			}
		}
	}
	return Target{}, &Error{http.StatusNotFound, fmt.Sprintf("no running service or container is named %.100q; %s", name, s.suggest(name))}
}

func (s Status) suggest(name string) string {
	all := servicesOf(s.Containers)
	near := slices.DeleteFunc(slices.Clone(all), func(service string) bool {
		return !strings.Contains(strings.ToLower(service), strings.ToLower(name))
	})
	switch {
	case len(all) == 0:
		return "no containers are running"
	case len(near) > 0:
		return "did you mean " + Abridge(near) + "?"
	}
	return "the services are " + Abridge(all)
}

// Names lists every name under which a pause of the target, or of one of its
// containers, may be kept.
func (t Target) Names() []string {
	var names []string
	for _, c := range t.Containers {
		names = append(names, c.Name)
		if t.Name == t.Service {
			names = append(names, c.Service, c.ShortName)
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}

// PauseNames lists the names whose pauses are lifted by resuming name. A pause
// can outlive its service, so name itself is always among them.
func (s Status) PauseNames(name string) []string {
	target, err := s.Find(name)
	if name == "" || err != nil {
		return []string{name}
	}
	return append(target.Names(), name)
}

// Holding lists the pauses that hold any container that goes by name, or all
// pauses if name is empty.
func (s Status) Holding(name string) []Pause {
	names := []string{"", name}
	if target, err := s.Find(name); err == nil {
		for _, c := range target.Containers {
			names = append(names, c.Service, c.ShortName, c.Name)
		}
	}
	return List(slices.DeleteFunc(slices.Clone(s.Pauses), func(p Pause) bool {
		return name != "" && !slices.Contains(names, p.Service)
	}))
}

func servicesOf(containers []Container) []string {
	var services []string
	for _, c := range containers {
		services = append(services, c.Service)
	}
	slices.Sort(services)
	return slices.Compact(services)
}

// Abridge lists names in order, each once, and only counts those past the first few.
func Abridge(names []string) string {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if rest := len(names) - maxNamesShown; rest > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNamesShown], ", "), rest)
	}
	return strings.Join(names, ", ")
}
