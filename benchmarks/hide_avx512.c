/* Preloaded into a process, this makes the processor say that it has no AVX-512.
 *
 * Environment variables do not reach every library: JAX's matrix kernels ask the processor
 * directly. Linux can make that instruction, CPUID, fault, and the handler then answers for it.
 */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum { CPUID_OPCODE = 0xA20F, EXTENDED_FEATURES = 7 };

static void answer(int signal_number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (info->si_code != SI_KERNEL || *(unsigned short *)registers[REG_RIP] != CPUID_OPCODE) {
        signal(signal_number, SIG_DFL); /* a real crash, which now happens again */
        return;
    }
    unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 1);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
    if (leaf == EXTENDED_FEATURES && subleaf == 0) {
        b &= ~0xDC230000; /* the foundation, and DQ, IFMA, PF, ER, CD, BW and VL */
        c &= ~0x00005842; /* VBMI, VBMI2, VNNI, BITALG and VPOPCNTDQ */
        d &= ~0x03C0010C; /* 4VNNIW, 4FMAPS, VP2INTERSECT, FP16 and AMX */
    } else if (leaf == EXTENDED_FEATURES && subleaf == 1) {
        a &= ~0x00000020; /* BF16 */
        d &= ~0x00080000; /* AVX10 */
    }
    registers[REG_RAX] = a;
    registers[REG_RBX] = b;
    registers[REG_RCX] = c;
    registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    if (syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0) != 0) {
        perror("AVX-512 cannot be hidden here, since CPUID cannot be made to fault");
        exit(1);
    }
}
