import CoreML
import Foundation
import Support

struct Prompt {
    private(set) var ids: [Int]
    /// The place of each option's last token.
    private(set) var ends: [Int] = []

    /// Each piece is tokenised by itself, as in training.
    init(state: JSON, question: Question, coder: any TextCoder) throws {
        let head =
            "Context:\n\(spell(state))\n\nTask type: \(question.type)\nQuestion:\n\(question.instructions)\nOptions:"
        ids = try coder.encode(head, addSpecialTokens: false)
        for (key, description) in question.options {
            let option = spell(.object([("key", .string(key)), ("description", description)]))
            ids += try coder.encode("\n<option>\n\(option)\n</option>", addSpecialTokens: false)
            ends.append(ids.count - 1)
        }
        let tail = "\n\nSelect the single option best supported by the context and instructions.\nDecision:"
        ids += try coder.encode(tail, addSpecialTokens: false)
    }
}

/// What prompts start with is there once. Behind it come their remainders, back to back.
struct Pack {
    private let prefix: [Int]
    private var rest: [Int] = []
    /// How far each token of the rest is into its remainder.
    private var depths: [Int] = []
    /// For each option, its last token and its question's, as places in the rest.
    private var candidates: [Int] = []
    private var queries: [Int] = []

    var optionCount: Int { queries.count }

    init(_ prompts: [Prompt]) {
        var shared = 0
        while prompts.allSatisfy({ shared < $0.ends[0] && $0.ids[shared] == prompts[0].ids[shared] }) { shared += 1 }
        prefix = Array(prompts[0].ids[..<shared])
        for prompt in prompts {
            candidates += prompt.ends.map { [start = rest.count] in start + $0 - shared }
            rest += prompt.ids[shared...]
            depths += 0..<prompt.ids.count - shared
            queries += repeatElement(rest.count - 1, count: prompt.ends.count)
        }
    }

    /// Nil if that function is too small. Its name gives its sizes, as in L256_N32 or S128_C256_N32.
    func inputs(for function: String, config: JSON) -> [String: MLMultiArray]? {
        var size: [Character: Int] = [:]
        for part in function.split(separator: "_") { size[part.first!] = Int(part.dropFirst()) }
        guard let slots = size["N"], optionCount <= slots else { return nil }
        let pad = config["pad_token_id"].integer ?? 0
        var inputs: [String: MLMultiArray]
        if let rows = size["L"], prefix.count + rest.count <= rows {
            inputs = masked(rows: rows, pad: pad)
        } else if let front = size["S"], let rows = size["C"], prefix.count <= front, rest.count <= rows {
            inputs = segmented(front: front, rows: rows, pad: pad, rope: config["rope"])
        } else {
            return nil
        }
        let offset = size["L"] == nil ? 0 : prefix.count
        inputs["cand_idx"] = .integers(padded(candidates.map { $0 + offset }, to: slots), shape: [slots])
        inputs["query_idx"] = .integers(padded(queries.map { $0 + offset }, to: slots), shape: [slots])
        return inputs
    }

    /// Whether token b of the rest is token a, or comes before it in the same remainder.
    private func sees(_ a: Int, _ b: Int) -> Bool { a == b || (a < rest.count && b < a && b >= a - depths[a]) }

    /// For a model with attention alone, such as Kai: a mask keeps the questions apart.
    private func masked(rows: Int, pad: Int) -> [String: MLMultiArray] {
        let shared = prefix.count
        let positions = Array(0..<shared) + depths.map { shared + $0 }
        let mask = MLMultiArray.halves(shape: [1, 1, rows, rows]) { index in
            let (a, b) = index.quotientAndRemainder(dividingBy: rows)
            let visible = b < shared ? b <= a && a < positions.count : a >= shared && sees(a - shared, b - shared)
            return visible ? 0 : -10000
        }
        return [
            "input_ids": .integers(padded(prefix + rest, to: rows, with: pad), shape: [1, rows]),
            "position_ids": .integers(padded(positions, to: rows), shape: [1, rows]),
            "mask": mask,
        ]
    }

    /// For one with recurrent layers, such as Eos, which must be told where each question starts.
    private func segmented(front: Int, rows: Int, pad: Int, rope: JSON) -> [String: MLMultiArray] {
        /// Of each row and column of the last axis.
        func flags(_ shape: [Int], _ isSet: (Int, Int) -> Bool) -> MLMultiArray {
            let width = shape[shape.count - 1]
            return .halves(shape: shape) { isSet($0 / width, $0 % width) ? 1 : 0 }
        }
        let shared = prefix.count
        let depth = padded(depths, to: rows)
        let positions = padded(0..<shared, to: front, with: shared) + depth.map { shared + $0 }
        let width = rope["rotary_dim"].integer ?? 64
        let theta = rope["rope_theta"].number ?? 1e7
        func rotation(_ wave: (Double) -> Double) -> MLMultiArray {
            .halves(shape: [front + rows, width]) { index in
                let frequency = 1 / pow(theta, Double(index % (width / 2)) / Double(width / 2))
                return Float16(Float(wave(Double(positions[index / width]) * frequency)))
            }
        }
        let ids = padded(prefix, to: front, with: pad) + padded(rest, to: rows, with: pad)
        var inputs = [
            "input_ids": .integers(ids, shape: [1, front + rows]), "cos": rotation(cos), "sin": rotation(sin),
        ]
        inputs["valid"] = flags([front]) { _, place in place < shared }
        inputs["tail_onehot"] = flags([3, front]) { lag, place in place + 3 == shared + lag }
        inputs["segment"] = flags([rows, rows], sees)
        inputs["lag_keep"] = flags([3, rows]) { lag, a in depth[a] > lag }
        inputs["lag_tail"] = flags([3, rows, 3]) { row, column in
            let (lag, a) = row.quotientAndRemainder(dividingBy: rows)
            return a < rest.count && column + lag == 2 + depth[a]
        }
        inputs["seg_chunks"] = flags([rows / 64, 64, 64]) { a, column in sees(a, a - a % 64 + column) }
        inputs["cont"] = flags([rows]) { _, a in depth[a] > a % 64 }
        inputs["last_seg"] = flags([rows / 64, 64]) { block, column in sees(block * 64 + 63, block * 64 + column) }
        return inputs
    }
}
