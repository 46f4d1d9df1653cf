// Which tokens merge under --fast. export/vit/token_merge.py says how, and this takes the same choices.
//
//   x     (1, 1, even tokens, odd tokens): how alike they are
//   bias  (even tokens): 1 for a token that never merges; it may be left out
//   out   (1, 1, tokens after, tokens before): 1 where a token ends up, and 0 elsewhere

#include <string.h>

#include "step.h"

typedef struct {
    float closeness;
    Size partner;
} Match;

static void run(const Step *step, Size task, Worker *worker) {
    (void)task;
    const Size evens = step->x.shape[2], odds = step->x.shape[3], tokens = evens + odds;
    const Size going = tokens - step->out.shape[2], staying = evens - going;
    const float *exempt = (float *)step->bias.data;
    Match *matches = (Match *)worker->scratch;
    for (Size even = 0; even < evens; even++) {
        const float *row = row_at(&step->x, 0, 0, even);
        Match best = {-2,
                      0};  // below any cosine. A NaN never takes its place, so the ranks below are distinct
        for (Size odd = 0; odd < odds; odd++) {
            if (row[odd] > best.closeness) best = (Match){row[odd], odd};
        }
        if (exempt && exempt[even] != 0) best.closeness = -2;
        matches[even] = best;
    }
    float *out = (float *)step->out.data;
    memset(out, 0, 4 * step->out.shape[2] * tokens);
    for (Size even = 0, next = 0; even < evens; even++) {
        Size rank = 0;
        for (Size other = 0; other < evens; other++) {
            const float theirs = matches[other].closeness, ours = matches[even].closeness;
            rank += theirs > ours || (theirs == ours && other < even);
        }
        out[(rank < going ? staying + matches[even].partner : next++) * tokens + 2 * even] = 1;
    }
    for (Size odd = 0; odd < odds; odd++) out[(staying + odd) * tokens + 2 * odd + 1] = 1;
}

static Needs needs(const Step *step, int threads) {
    (void)threads;
    return (Needs){1, step->x.shape[2] * (Size)sizeof(Match)};
}

const Layer match_tokens = {needs, run};
