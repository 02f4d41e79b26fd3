package wire

import (
	"testing"

	"github.com/cilium/ebpf/btf"
)

// The verifier needs the kernel's BTF to accept a pointer as an argument of a global function, and many small hosts have none.
func TestTheFilterNeedsNoKernelBTF(t *testing.T) {
	spec, err := loadBpf()
	if err != nil {
		t.Fatal(err)
	}
	globals := 0
	for _, program := range spec.Programs {
		for i := 1; i < len(program.Instructions); i++ {
			function := btf.FuncMetadata(&program.Instructions[i])
			if function == nil || function.Linkage != btf.GlobalFunc {
				continue
			}
			globals++
			prototype, _ := btf.As[*btf.FuncProto](function.Type)
			for _, parameter := range prototype.Params {
				if _, pointer := btf.As[*btf.Pointer](parameter.Type); pointer {
					t.Errorf("%s takes the pointer %s", function.Name, parameter.Name)
				}
			}
		}
	}
	if globals == 0 {
		t.Error("found no global function")
	}
}
