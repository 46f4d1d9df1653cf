// Run a list of steps on several threads.
//
// The threads live for one call. That costs some tens of microseconds, and leaves nothing that could spin
// while idle, be lost in a fork, or be shared between callers.

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "step.h"

static const Layer *const LAYERS[] = {
    [INT8_PRODUCT] = &int8_product, [FLOAT_PRODUCT] = &float_product,
    [ATTENTION] = &attention,       [POOL] = &pool,
    [ELEMENTWISE] = &elementwise,   [ROWWISE] = &rowwise,
    [MATCH_TOKENS] = &match_tokens, [ROW_PRODUCT] = &row_product,
    [STATISTICS] = &statistics,
};

typedef struct {
    _Alignas(CACHE_LINE) _Atomic Size value;
} Counter;

typedef struct {
    const Step *steps;
    Size count;
    char *arena;
    int threads;
    Counter *counters;  // for each step: the tasks taken from each thread's share, and then the tasks done
} Call;

typedef struct {
    const Call *call;
    int index;
    char *scratch;
    pthread_t thread;
} Member;

static Step placed_in(char *arena, Step step) {
    Array *arrays[] = {&step.out, &step.x, &step.y, &step.values, &step.scales, &step.bias, &step.residual};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) {
        if (arrays[i]->offset >= 0) arrays[i]->data = arena + arrays[i]->offset;
    }
    return step;
}

// A wait is nearly always for one short task. A long one means that its thread has lost its CPU, so give ours
// up.
static void wait_for(Counter *done, Size tasks) {
    enum { SPINS = 1000, YIELDS = 200 };
    for (long tries = 0; atomic_load_explicit(&done->value, memory_order_acquire) < tasks; tries++) {
        if (tries > SPINS + YIELDS) {
            nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
        } else if (tries > SPINS) {
            sched_yield();
        } else {
#ifdef __x86_64__
            __builtin_ia32_pause();
#else
            __asm__ volatile("isb");
#endif
        }
    }
}

// A thread does its own share of each step, whose rows its cache holds, and then helps with the others'.
// So a step waits only for tasks that have begun, and never for a thread that is late or failed to start.
static void *work(void *argument) {
    const Member *member = argument;
    const Call *call = member->call;
    for (Size s = 0; s < call->count; s++) {
        const Step step = placed_in(call->arena, call->steps[s]);
        const Layer *layer = LAYERS[step.kind];
        const Size tasks = layer->needs(&step, call->threads).tasks;
        Counter *taken = call->counters + s * (call->threads + 1), *done = taken + call->threads;
        Worker worker = {call->threads, member->scratch, -1};
        Size finished = 0;
        for (int turn = 0; turn < call->threads; turn++) {
            const int owner = (member->index + turn) % call->threads;
            const Size first = part_start(tasks, call->threads, owner),
                       end = part_start(tasks, call->threads, owner + 1);
            for (Size task; (task = first + atomic_fetch_add(&taken[owner].value, 1)) < end; finished++) {
                layer->run(&step, task, &worker);
            }
        }
        atomic_fetch_add_explicit(&done->value, finished, memory_order_release);
        wait_for(done, tasks);
    }
    return NULL;
}

// Returns false if memory ran out.
EXPORT bool fewclip_run(const Step *steps, Size count, char *arena, int threads) {
    Size scratch_bytes = CACHE_LINE;
    for (Size s = 0; s < count; s++) {
        const Size bytes = LAYERS[steps[s].kind]->needs(steps + s, threads).scratch_bytes;
        scratch_bytes = most(scratch_bytes, round_up(bytes, CACHE_LINE));
    }
    const Size counters = count * (threads + 1), counter_bytes = counters * (Size)sizeof(Counter);
    char *memory = aligned_alloc(CACHE_LINE, counter_bytes + threads * scratch_bytes);
    Member *members = calloc(threads, sizeof *members);
    const bool fits = memory && members;
    if (fits) {
        const Call call = {steps, count, arena, threads, (Counter *)memory};
        for (Size i = 0; i < counters; i++) atomic_init(&call.counters[i].value, 0);
        for (int i = 0; i < threads; i++) {
            members[i] =
                (Member){.call = &call, .index = i, .scratch = memory + counter_bytes + i * scratch_bytes};
        }
        int started = 1;
        while (started < threads && !pthread_create(&members[started].thread, NULL, work, members + started))
            started++;
        work(members);
        while (--started) pthread_join(members[started].thread, NULL);
    }
    free(members);
    free(memory);
    return fits;
}
