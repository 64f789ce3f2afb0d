import com.yahoo.labs.samoa.instances.Instance;
import java.util.ArrayList;
import java.util.List;
import moa.classifiers.Classifier;
import moa.core.Utils;
import moa.options.ClassOption;
import moa.streams.ArffFileStream;

/**
 * Runs test-then-train on an ARFF file in a warm JVM: MoaTrees FILE MODE LEARNER...
 *
 * <p>If MODE is "reading", the time includes parsing FILE. Otherwise the rows are loaded before the timing.
 * Prints a line for each LEARNER, with the seconds of its fastest run and its accuracy.
 */
public class MoaTrees {
    private static final int MIN_RUNS = 2;
    private static final int MAX_RUNS = 20;
    private static final double TIMEOUT_SECONDS = 3;
    private static final int LAST_COLUMN = -1;

    public static void main(String[] args) throws Exception {
        boolean includeParsing = args[1].equals("reading");
        ArffFileStream stream = new ArffFileStream(args[0], LAST_COLUMN);
        List<Instance> rows = new ArrayList<>();
        while (!includeParsing && stream.hasMoreInstances()) {
            rows.add(stream.nextInstance().getData());
        }
        for (int argIndex = 2; argIndex < args.length; argIndex++) {
            String learnerSpec = args[argIndex];
            double minSeconds = Double.MAX_VALUE;
            double totalSeconds = 0;
            double accuracy = 0;
            for (int run = 0; run < MIN_RUNS || (totalSeconds < TIMEOUT_SECONDS && run < MAX_RUNS); run++) {
                Classifier tree = (Classifier) ClassOption.cliStringToObject(learnerSpec, Classifier.class, null);
                tree.prepareForUse();
                tree.setModelContext(stream.getHeader());
                long correctCount = 0;
                long rowCount = 0;
                long startNanos = System.nanoTime();
                if (includeParsing) {
                    stream.restart();
                }
                while (includeParsing ? stream.hasMoreInstances() : rowCount < rows.size()) {
                    Instance row = includeParsing ? stream.nextInstance().getData() : rows.get((int) rowCount);
                    if (Utils.maxIndex(tree.getVotesForInstance(row)) == (int) row.classValue()) {
                        correctCount++;
                    }
                    tree.trainOnInstance(row);
                    rowCount++;
                }
                double seconds = (System.nanoTime() - startNanos) / 1e9;
                minSeconds = Math.min(minSeconds, seconds);
                totalSeconds += seconds;
                accuracy = (double) correctCount / rowCount;
            }
            System.out.println(minSeconds + " " + accuracy);
        }
    }
}
